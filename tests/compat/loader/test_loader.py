"""The loader model against glibc's own, on random layouts."""

import os
import random
import subprocess

import pytest

from gpufleet_agent.libraries.folders import read_folders
from gpufleet_agent.libraries.library import read_library
from gpufleet_agent.libraries.preloads import read_preloads
from gpufleet_compat.loader.glibc import LibraryIndex, Process
from gpufleet_proto.facts_pb2 import Environment, Library, Probe, SystemLibraries
from gpufleet_proto.variables import preloads_in
from tests.support.trees import elf, write

# Names that no real toolkit on the machine has.
RUNTIME, BLAS, SOLVER = "libcudart.so.77", "libcublas.so.77", "libcusolver.so.77"
CALLER = "libtensorflow_framework.so.77"
FOLDERS = ("a", "b", "c", "d")

# With the volatile, dlopen is no tail call, so this library is its caller.
OPENER = """void *dlopen(const char *, int);
void *open_it(const char *name) { void *volatile opened = dlopen(name, 2); return opened; }"""
PROGRAM = """#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **words) {
    void *entry = dlopen(words[1], RTLD_NOW);
    void *(*open_it)(const char *) = dlsym(entry, "open_it");
    int all = 1;
    for (int i = 2; i < count; i++) all &= open_it(words[i]) != 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(maps)) != EOF;) putchar(c);
    return !all;
}"""


def search(rng, always=()):
    folders = [*always, *rng.sample(FOLDERS, rng.randint(0, 2))]
    path = ":".join(f"$ORIGIN/../{folder}" for folder in folders)
    return {rng.choice(["rpath", "runpath"]): path} if path else {}


@pytest.mark.parametrize("seed", range(60))
def test_the_model_picks_the_files_that_glibc_picks(tmp_path, seed):
    rng, root = random.Random(seed), tmp_path.resolve()
    kind = rng.choice(["rpath", "runpath"])
    program = write(
        root / "bin/python", elf("", code=PROGRAM, executable=True, **{kind: "$ORIGIN/../a"})
    )
    program.chmod(0o755)
    entry = write(root / "tf/entry.so", elf("entry.so", (CALLER,), **search(rng, always=["tf"])))
    write(root / "tf" / CALLER, elf(CALLER, code=OPENER, **search(rng)))
    for name, needed in ((RUNTIME, ()), (BLAS, ()), (SOLVER, (BLAS,))):
        for folder in rng.sample(FOLDERS, 3):
            write(root / folder / name, elf(name, needed, **(search(rng) if needed else {})))
    library_path = [str(root / part) for part in rng.sample(FOLDERS, rng.randint(0, 1))]
    names = [RUNTIME, SOLVER]
    # By path, by name, under another name than its soname, and not there at all.
    renamed = write(root / "own/renamed.so.77", elf(RUNTIME))
    entries = [root / "a" / SOLVER, root / "b" / BLAS, RUNTIME, renamed, root / "gone.so"]
    entries = [str(entry) for entry in rng.sample(entries, rng.randint(0, 2) * (seed % 2))]
    variables = {
        "LD_LIBRARY_PATH": ":".join(library_path),
        "LD_PRELOAD": rng.choice(": ").join(entries),
    }

    real = subprocess.run(
        [program, entry, *names],
        env=variables,
        capture_output=True,
        text=True,
    )
    mapped = {line.split()[-1] for line in real.stdout.splitlines() if line.endswith(".so.77")}

    environment = Environment(folders=read_folders(str(root / part) for part in (*FOLDERS, "tf")))
    environment.interpreter.CopyFrom(read_library(str(program), executable=True))
    environment.variable_sources.add(variables=variables)
    environment.preloads.extend(read_preloads(environment, str(root)))
    files = LibraryIndex(SystemLibraries(probe=Probe(state=Probe.READ)), environment)
    process = Process(files, environment.interpreter, library_path)
    process.preload(preloads_in(variables["LD_PRELOAD"]))
    if process.missing:
        assert "error while loading shared libraries" in real.stderr
        return
    process.open_file(read_library(str(entry)))
    for name in names:
        process.open_name(name, process.loaded[CALLER])
    chosen = {loaded.library.path for loaded in (process.preloaded | process.loaded).values()}
    chosen -= {str(entry)}

    assert real.returncode == bool(process.missing)
    # glibc unloads a library whose dependency is missing; the model goes on, to name all that is.
    unloaded = {
        path for path in chosen if BLAS in process.missing and os.path.basename(path) == SOLVER
    }
    assert chosen - unloaded <= mapped
    # A second preload of one soname is in memory too, but its symbols lose to the first's.
    assert mapped - chosen <= set(entries[1:])


def test_the_cache_comes_after_every_search_path_and_before_the_default_folders():
    def folder(path):
        return {"path": path, "libraries": [Library(name=RUNTIME, path=f"{path}/{RUNTIME}")]}

    def chosen(library_path, cached):
        system = SystemLibraries(
            default_folders=["/lib"], folders=[folder("/lib"), folder("/mine")], cache=cached
        )
        process = Process(LibraryIndex(system, Environment()), Library(), library_path)
        return process.open_name(RUNTIME, process.open_file(Library(name="entry"))).folder

    cached = [Library(name=RUNTIME, path=f"/{place}/{RUNTIME}") for place in ("first", "second")]
    assert [chosen(["/mine"], cached), chosen([], cached), chosen([], [])] == [
        "/mine",
        "/first",
        "/lib",
    ]

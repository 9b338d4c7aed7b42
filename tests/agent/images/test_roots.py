"""Each kind of root shows the same files as the tree that it was made from, and no others."""

import io
import os
import random
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from gpufleet_agent.images.image_files import open_image
from gpufleet_agent.images.layers import folder_root, overlay_root
from gpufleet_agent.images.sources import images_at, open_source
from gpufleet_agent.system import files
from tests.support.images import ENROOT, Podman, sif, squash, torch_tree
from tests.support.programs import require, require_root
from tests.support.trees import Env, write, write_all
from tools.fuzz.targets import image_file

BLOCK = 4096


def random_tree(path, seed):
    """Files around the block size, holes, links, and a folder that spans blocks."""
    chance = random.Random(seed)
    folders = [path]
    for number in range(40):
        place = chance.choice(folders) / f"{chance.choice(['a', 'é', 'b c', 'x' * 200])}{number}"
        place.parent.mkdir(parents=True, exist_ok=True)
        if (kind := chance.random()) < 0.25:
            place.mkdir()
            folders.append(place)
        elif kind < 0.4:
            place.symlink_to(chance.choice(["..", "/a1", "../" * 50 + "x", "a2/."]))
        else:
            parts = [chance.randbytes(BLOCK), bytes(2 * BLOCK), b"text" * BLOCK]
            size = chance.choice([0, 1, BLOCK - 1, BLOCK, BLOCK + 1, chance.randrange(9 * BLOCK)])
            write(place, b"".join(chance.choices(parts, k=9))[:size])
    write_all(path / "many", {f"file{n}": chance.randbytes(BLOCK - 9) for n in range(530)})
    os.link(path / "many/file1", path / "hard")
    os.mkfifo(path / "pipe")
    return path


def contents(folder="/"):
    """Return every file, folder and link of the root that is being read."""
    found = {}
    for path in files.paths_in(folder):
        if files.is_link(path):
            found[path] = files.current_root().node(path, follow=False).target
        elif files.is_dir(path):
            found |= {path: None} | contents(path)
        else:
            found[path] = files.read_start(path, 1 << 20) if files.is_file(path) else None
    return found


def on_disk(tree):
    paths = [Path(top, name) for top, folders, names in os.walk(tree) for name in folders + names]
    return {
        f"/{path.relative_to(tree)}": os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes() if path.is_file() else None)
        for path in paths
        # Overlayfs lists a whiteout in a folder that only one layer has.
        if os.path.lexists(path)
    }


@pytest.mark.parametrize(
    ("seed", "options"),
    [
        *enumerate(
            [
                *(("-comp", name) for name in ("gzip", "lzo", "lz4", "zstd", "lzma")),
                ("-comp", "xz", "-Xbcj", "x86"),
                ENROOT,
                ("-noI", "-noF", "-noD"),
                ("-no-fragments", "-no-sparse"),
                ("-always-use-fragments",),
            ]
        )
    ],
)
def test_squashfs_reads_back_what_mksquashfs_was_given(tmp_path, seed, options):
    tree = random_tree(tmp_path / "tree", seed)
    expected, chance = on_disk(tree), random.Random(seed)
    image = squash(tree, tmp_path / "a.sqsh", "-b", str(BLOCK), *options)
    with image.open("rb") as file, files.inside(open_image(file).root):
        assert contents() == expected
        for path, content in expected.items():
            if isinstance(content, bytes):
                start, size = chance.randrange(len(content) + 2), chance.randrange(3 * BLOCK)
                with files.open_regular(path) as inner:
                    inner.raw.seek(start)
                    assert inner.raw.read(size) == content[start : start + size]


def test_only_the_blocks_that_are_asked_for_are_read(tmp_path):
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            self.count += size
            return super().read(size)

    content = random.Random(0).randbytes(4 << 20)
    write(tmp_path / "tree/large", content)
    file = Counting(sif(tmp_path / "tree", tmp_path / "a.sif").read_bytes())
    with open_image(file).root.open("/large") as large:
        large.seek(3 << 20)
        assert large.read(10) == content[3 << 20 :][:10]
    assert file.count < 200_000


@pytest.mark.parametrize("options", [("-noI", "-noF", "-noD"), ENROOT, ("-comp", "zstd")])
def test_a_damaged_image_is_read_or_refused(tmp_path, options):
    write_all(tmp_path / "tree", {"a/b": "b" * 5000, "c": "c"})
    (tmp_path / "tree/d").symlink_to("a/b")
    whole = squash(tmp_path / "tree", tmp_path / "a", "-nopad", "-b", "4096", *options).read_bytes()
    chance = random.Random(0)
    for _ in range(500):
        content = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            content[chance.randrange(-min(len(whole), 400), 96)] = chance.randrange(256)
        image_file(bytes(content))
    with pytest.raises(OSError, match="cut short"):
        open_image(io.BytesIO(whole[:-1]))


def test_links_stay_inside_the_root(tmp_path):
    outside, tree = write(tmp_path / "secret", "the host's"), tmp_path / "tree"
    write_all(tree, {"secret": "its own", "a/b/file": "deep", "proc/kmsg": ""})
    links = {"up": "../secret", "top": "/secret", "host": outside, "loop": "loop", "b": "a/b"}
    for name, target in (links | {"kernel": "/proc/kmsg"}).items():
        (tree / name).symlink_to(target)
    with files.recording() as watched, files.inside(folder_root(str(tree))):
        for path in ("/up", "/top", "/../secret", "/b/../../secret"):
            assert files.read_text(path) == "its own"
        for path in (
            "/host",
            "/loop",
            "/kernel",
            "/secret/x",
            "/b/../secret",
            "/nul\0",
            "/a" * 999,
        ):
            assert files.read_text(path) is None
        assert files.real_path("/b/../b/missing") == "/a/b/missing"
    assert not watched


def test_a_folder_that_becomes_a_link_during_the_reading_is_not_followed(tmp_path):
    write_all(tmp_path, {"host/file": "the host's", "tree/a/file": "its own"})
    with files.inside(folder_root(str(tmp_path / "tree"))):
        assert files.is_dir("/a")
        (tmp_path / "tree/a").rename(tmp_path / "tree/old")
        (tmp_path / "tree/a").symlink_to(tmp_path / "host")
        assert files.read_text_or_empty("/a/file") == ""


def random_layer(path, chance):
    """Few names, so that layers collide: a file over a folder, a deletion, an opaque folder."""
    path.mkdir()
    for name in chance.sample("abcd", 3):
        kind = chance.choice(["file", "deleted", "link", *["folder"] * 3])
        if kind == "folder" and len(path.name) > 1:
            random_layer(path / name, chance)
            if chance.random() < 0.3:
                write(path / name / ".wh..wh..opq")
        elif kind == "link":
            (path / name).symlink_to("elsewhere")
        else:
            write(path / (f".wh.{name}" if kind == "deleted" else name), chance.randbytes(4))
    return path


@pytest.mark.parametrize("seed", range(4))
def test_layers_are_stacked_as_the_kernel_stacks_podmans(open_folder, started, seed):
    chance, podman = random.Random(seed), started(Podman(open_folder / "store"))
    layers = [random_layer(open_folder / f"layer{number}", chance) for number in range(5)]
    podman.load("localhost/a:1", *layers)
    expected = on_disk(podman("image", "mount", "a:1"))
    podman("image", "unmount", "a:1")
    (source,) = images_at(str(podman.store))
    # As they are in the archive, the layers have the marks that fuse-overlayfs uses.
    for root in (open_source(source).root, overlay_root([str(layer) for layer in layers[::-1]])):
        with files.inside(root):
            assert contents() == expected
            every = [f"/{a}{b}" for a in "abcd" for b in ("", "/a", "/b", "/c", "/d")]
            there = [path for path in every if files.is_there(path) or files.is_link(path)]
            assert there == sorted(expected)


def test_opaque_folders_are_seen_with_only_the_services_capabilities(open_folder, started):
    podman, low = started(Podman(open_folder / "store")), torch_tree(open_folder / "low")
    high = write(open_folder / "high/opt/.wh..wh..opq").parents[1]
    Env.venv(high / "opt/new").torch("2.6.0")
    podman.load("localhost/a:1", low, high)
    code = "import sys; from tests.support.images import Scan; "
    code += "print(*(e.path for e in Scan(sys.argv[1]).snapshot.image_environments))"
    command = [require("setpriv"), "--bounding-set=-sys_admin", "--inh-caps=-all", sys.executable]
    command += ["-c", code, podman.store]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[3]) == b"/opt/new\n"


def test_a_rootless_store_marks_an_opaque_folder_with_the_users_attribute(tmp_path):
    require_root()
    write_all(tmp_path, {"low/a/old": "", "low/gone": "", "high/a/new": ""})
    os.setxattr(tmp_path / "high/a", "user.overlay.opaque", b"y")
    os.mknod(tmp_path / "high/gone", stat.S_IFCHR, 0)
    with files.inside(overlay_root([f"{tmp_path}/high", f"{tmp_path}/low"])):
        assert contents() == {"/a": None, "/a/new": b""}

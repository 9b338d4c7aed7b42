import pytest

from gpufleet_agent.hardware.boot_loader import default_kernel
from tests.support.trees import write

NEW, OLD = "6.8.0-10-generic", "6.8.0-9-generic"
HEADER = """
if [ -s $prefix/grubenv ]; then
  load_env
fi
if [ "${next_entry}" ] ; then
   set default="${next_entry}"
   set next_entry=
else
   set default="DEFAULT"
fi
function load_video {
  insmod all_video
}
"""
MENU = f"""
menuentry 'Linux' --class os $menuentry_id_option 'simple' {{
\tlinux\t/boot/vmlinuz-{NEW} ro quiet
}}
submenu 'Advanced options' $menuentry_id_option 'advanced' {{
\tmenuentry 'Linux {NEW}' --class os $menuentry_id_option 'id-{NEW}' {{
\t\tlinux\t/boot/vmlinuz-{NEW} ro
\t}}
\tmenuentry 'Linux {OLD}' --class os $menuentry_id_option 'id-{OLD}' {{
\t\techo\t'Loading Linux ...'
\t\tlinux\t/boot/vmlinuz-{OLD} ro
\t}}
}}
menuentry 'Windows' {{
\tchainloader /EFI/bootmgfw.efi
}}
"""
GRUB_CASES = [
    ("0", "", NEW),
    ("1>1", "", OLD),
    (f"Advanced options>Linux {OLD}", "", OLD),
    (f"advanced>id-{OLD}", "", OLD),
    # An entry in a submenu is not found by its title alone.
    (f"Linux {OLD}", "", NEW),
    ("advanced>id-of-a-removed-kernel", "", NEW),
    ("${saved_entry}", f"saved_entry=advanced>id-{OLD}", OLD),
    ("${saved_entry}", "", NEW),
    ("0", "saved_entry=1>1", NEW),
    ("0", "next_entry=1>1", OLD),
    ("Windows", "", None),
    ("${chosen_by_a_script}", "", None),
]


def kernel(root):
    default = default_kernel(str(root))
    return default and default.kernel


def add_entries(partition):
    for release in (NEW, OLD):
        text = f"title Linux ({release})\nversion {release}\nlinux /vmlinuz-{release}\n"
        write(partition / f"loader/entries/a1b2-{release}.conf", text)


@pytest.mark.parametrize(("default", "saved", "expected"), GRUB_CASES)
def test_grubs_default_entry(tmp_path, default, saved, expected):
    write(tmp_path / "boot/grub/grub.cfg", HEADER.replace("DEFAULT", default) + MENU)
    write(tmp_path / "boot/grub/grubenv", f"# GRUB Environment Block\n{saved}\n####")
    assert kernel(tmp_path) == expected


@pytest.mark.parametrize(("saved", "expected"), [(f"a1b2-{OLD}", OLD), ("1", OLD), ("gone", NEW)])
def test_grub_with_entries_in_files_of_their_own(tmp_path, saved, expected):
    write(tmp_path / "boot/grub2/grub.cfg", HEADER.replace("DEFAULT", "${saved_entry}") + "blscfg")
    write(tmp_path / "boot/grub2/grubenv", f"saved_entry={saved}\n")
    add_entries(tmp_path / "boot")
    assert kernel(tmp_path) == expected


def test_systemd_boots_variable_comes_before_its_settings_and_a_leftover_grub(tmp_path):
    def set_variable(name, text):
        path = f"sys/firmware/efi/efivars/{name}-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
        write(tmp_path / path, bytes(4) + f"{text}\0".encode("utf-16-le"))

    write(tmp_path / "boot/grub/grub.cfg", MENU)
    set_variable("LoaderInfo", "systemd-boot 255")
    add_entries(tmp_path / "efi")
    assert kernel(tmp_path) is None
    write(tmp_path / "efi/loader/loader.conf", "timeout 3\ndefault a1b2-*\n")
    assert kernel(tmp_path) == NEW
    set_variable("LoaderEntryDefault", f"a1b2-{OLD}.conf")
    assert kernel(tmp_path) == OLD

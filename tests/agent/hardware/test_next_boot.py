import datetime
import subprocess

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import pkcs7

from tests.support.programs import require
from tests.support.trees import write
from tools.stand_in import Card


def sign(module):
    """Sign a module as the kernel's sign-file does, and return the certificate."""
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name.from_rfc4514_string("CN=DKMS module signing key")
    day = datetime.datetime(2025, 1, 1)
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), 0x1234ABCD5678, day, day
    ).sign(key, hashes.SHA256())
    options = [
        pkcs7.PKCS7Options[option]
        for option in ("DetachedSignature", "Binary", "NoAttributes", "NoCerts")
    ]
    builder = (
        pkcs7.PKCS7SignatureBuilder()
        .set_data(module.read_bytes())
        .add_signer(certificate, key, hashes.SHA256())
    )
    signature = builder.sign(serialization.Encoding.DER, options)
    trailer = bytes([0, 0, 2, 0, 0, 0, 0, 0]) + len(signature).to_bytes(4, "big")
    module.write_bytes(module.read_bytes() + signature + trailer + b"~Module signature appended~\n")
    return certificate.public_bytes(serialization.Encoding.DER)


@pytest.fixture
def booted(station):
    require("modinfo")
    station.install_driver(cards=[Card("GTX 1080 Ti", "6.1")]).load_module("580.95.05")
    add_kernel(station, "6.8.0-9-generic", "580.95.05")
    return station


def add_kernel(station, kernel, version, name="nvidia", licence="NVIDIA"):
    write(station.root / f"boot/vmlinuz-{kernel}")
    folder = station.root / "lib/modules" / kernel
    listed = "kernel/nvidia-wmi-ec-backlight.ko:\nkernel/i2c-nvidia-gpu.ko:\n"
    write(
        folder / "modules.dep", listed + f"updates/dkms/{name}.ko: kernel/drm.ko\n" * bool(version)
    )
    module = write(folder / f"updates/dkms/{name}.ko")
    code = (
        'const char info[] __attribute__((section(".modinfo"))) = '
        f'"version={version}\\0license={licence}";'
    )
    subprocess.run(["gcc", "-c", "-xc", "-", "-o", module], input=code.encode(), check=True)
    return module


def risks(station):
    return [finding["cause"] for finding in station.json("check", station.home)["next_boot"]]


def test_the_newest_kernel_is_the_one_that_counts(booted):
    add_kernel(booted, "6.8.0-8-generic", None)
    assert risks(booted) == []
    add_kernel(booted, "6.8.0-10-generic", None)
    assert risks(booted) == ["driver-missing"]
    add_kernel(booted, "6.8.0-10-generic", "580.95.05", name="nvidia-current")
    assert risks(booted) == []


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        ({"version": "590.48.01"}, "driver-drops-gpu"),
        ({"version": "580.95.05", "licence": "Dual MIT/GPL"}, "driver-drops-gpu"),
        ({"version": "570.133.07"}, "driver-mismatch"),
    ],
)
def test_the_module_on_disk_must_suit_the_gpu_and_the_libraries(booted, module, cause):
    add_kernel(booted, "6.8.0-10-generic", **module)
    assert risks(booted) == [cause]


def test_secure_boot_wants_a_signature_by_an_enrolled_key(booted):
    write(booted.root / "sys/kernel/security/lockdown", "none [integrity] confidentiality\n")
    assert risks(booted) == ["driver-missing"]
    certificate = sign(add_kernel(booted, "6.8.0-9-generic", "580.95.05"))
    enrolled = write(booted.root / "sys/firmware/efi/mok-variables/MokListRT", b"other keys")
    assert risks(booted) == ["driver-missing"]
    write(enrolled, b"other keys" + certificate)
    assert risks(booted) == []


def test_a_kernel_that_the_boot_loader_pins_counts_and_the_newest_does_not(booted):
    def pin(kernel):
        entry = f"menuentry 'Linux' {{\nlinux /vmlinuz-{kernel}\n}}\n"
        write(booted.root / "boot/grub/grub.cfg", entry)

    add_kernel(booted, "6.8.0-10-generic", None)
    pin("6.8.0-9-generic")
    assert risks(booted) == []
    add_kernel(booted, "6.8.0-10-generic", "580.95.05")
    add_kernel(booted, "6.8.0-8-generic", None)
    pin("6.8.0-8-generic")
    (risk,) = booted.json("check", booted.home)["next_boot"]
    assert "6.8.0-8-generic, as /boot/grub/grub.cfg says" in risk["evidence"][1]

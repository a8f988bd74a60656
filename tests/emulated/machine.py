"""Boots Linux in Bochs, with no network, to run one shell script on an emulated processor."""

import dataclasses
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

MODULES = ("scsi_common", "scsi_mod", "libata", "ata_piix", "sd_mod")
DISK_BYTES = 1 << 31  # sparse

KERNEL_OPTIONS = (
    "console=ttyS0,115200 quiet rootfstype=ramfs",
    "panic=-1 reboot=triple",  # which ends the emulator
    "clearcpuid=fsrm",  # Linux's memmove fails with FSRM and no fast strings, as Bochs has it
    "no5lvl",  # Bochs cannot return from SMM with five levels of page tables
    "mitigations=off nokaslr init_on_alloc=0 audit=0 cryptomgr.notests nosoftlockup",  # for speed
)

BOCHS_OPTIONS = """
cpu: model={processor}, ips=400000000, reset_on_triple_fault=0
memory: guest=2048, host=2048
clock: sync=none
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/vgabios/vgabios.bin
display_library: nogui
ata0-master: type=disk, path=results.tar, mode=flat
ata1-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console.log
log: bochs.log
panic: action=fatal
"""

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in {modules}; do insmod /modules/$module.ko; done
cd /work
sh ./script
touch finished
tar -cf /dev/sda results finished
sync
poweroff -f
"""


@dataclasses.dataclass
class Machine:
    processor: str  # one of `bochs --help cpu`
    tools: Path  # what ./prepare has made
    folder: Path  # for the images and the logs

    def run(self, programs: list[Path], work: Path, script: str) -> None:
        """Runs `script` in a copy of `work`, with `programs` on the path. results/ comes back."""
        root = self.folder / "root"
        self.install(root, programs)
        shutil.copytree(work, root / "work", copy_function=os.link)
        (root / "work/script").write_text(script)
        self.make_boot_image(root)
        shutil.rmtree(root)
        self.boot()
        with tarfile.open(self.folder / "results.tar") as results:
            if "finished" not in results.getnames():
                raise SystemExit(f"The guest did not finish.\n{self.last_words()}")
            results.extractall(work)

    def last_words(self) -> str:
        logs = sorted(self.folder.glob("*.log"))
        return subprocess.check_output(["tail", "-v", "-n40", *logs], text=True, errors="replace")

    def install(self, root: Path, programs: list[Path]) -> None:
        needed = subprocess.check_output(["ldd", *programs], text=True)
        files = {path.lstrip("/"): Path(path) for path in re.findall(r"(/\S+) \(0x", needed)}
        files |= {f"bin/{path.name}": path for path in [Path("/bin/busybox"), *programs]}
        files |= {f"modules/{name}.ko": next(self.tools.rglob(f"{name}.ko")) for name in MODULES}
        for name, source in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, root / name)
        for name in ("proc", "dev", "tmp"):
            (root / name).mkdir()
        (root / "init").write_text(INIT.format(modules=" ".join(MODULES)))
        (root / "init").chmod(0o755)

    def make_boot_image(self, root: Path) -> None:
        disc = self.folder / "disc"
        disc.mkdir()
        shutil.copy(next(self.tools.glob("linux/boot/vmlinuz-*")), disc / "linux")
        shutil.copy("/usr/lib/ISOLINUX/isolinux.bin", disc)
        shutil.copy("/usr/lib/syslinux/modules/bios/ldlinux.c32", disc)
        options = " ".join(KERNEL_OPTIONS)
        (disc / "isolinux.cfg").write_text(f"default linux initrd=initrd {options}\n")
        names = b"".join(bytes(path.relative_to(root)) + b"\0" for path in sorted(root.rglob("*")))
        archive = ["cpio", "--create", "--null", "--quiet", "--format=newc", "--owner=0:0"]
        with open(disc / "initrd", "wb") as initrd:
            subprocess.run(archive, input=names, stdout=initrd, cwd=root, check=True)
        bootable = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4"]
        image = ["genisoimage", "-quiet", "-boot-info-table", "-o", self.folder / "boot.iso"]
        subprocess.run([*image, *bootable, disc], check=True)
        shutil.rmtree(disc)

    def boot(self) -> None:
        with open(self.folder / "results.tar", "wb") as disk:
            disk.truncate(DISK_BYTES)
        (self.folder / "bochsrc").write_text(BOCHS_OPTIONS.format(processor=self.processor))
        with open(self.folder / "screen.log", "wb") as screen:
            # Its status is 1 even when the guest turns the power off.
            subprocess.run(
                [self.tools / "bochs", "-q", "-f", "bochsrc"],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=screen,
                stderr=screen,
                check=False,
            )

"""Joins the user's code and the harness into a program, for the host or for a chip."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from npuvet.compilers.c import objects
from npuvet.compilers.c.code import Code, link_error
from npuvet.compilers.c.interfaces import Call
from npuvet.compilers.c.machines import Machine
from npuvet.compilers.c.toolchain import Toolchain, ToolError
from npuvet.device.c.bundle import PROGRAM, Chip
from npuvet.device.targets.cortex_m import ICOUNT_SHIFT

_HARNESS = Path(__file__).with_name("harness")
_HOST = ("-O2", "-DNPUVET_GUARD_BYTES=4096", "-DNPUVET_HAS_AMPLE_MEMORY=1")
_CHIP = ("-Os", "-DNPUVET_GUARD_BYTES=32", "-DNPUVET_HAS_AMPLE_MEMORY=0")
_LINKING = "-Wl,--gc-sections,--wrap=TVMPlatformAbort,--wrap=TVMAPISetLastError"


@dataclass(frozen=True)
class Linker:
    code: Code
    toolchain: Toolchain
    harness: Sequence[Path]
    scratch: Path

    @classmethod
    def prepare(
        cls, code: Code, call: Call, toolchain: Toolchain, scratch: Path, *, for_chip: bool
    ) -> Linker:
        # The user's flags fix the ABI, and must not make the harness's own style an error.
        flags = [*toolchain.flags, "-w", "-std=gnu11", "-fno-lto", "-g0"]
        flags += _CHIP if for_chip else _HOST
        flags += ["-DNPUVET_ADDRESS_SANITIZER"] * toolchain.checks_addresses
        board = "cortex_m.c" if for_chip else "host.c"
        names = ("harness.c", "guards.c", "tvm_hooks.c", call.glue, board)
        macros = [f"-D{name}={value}" for name, value in call.macros.items()]

        def compiled(name: str) -> Path:
            own = [*flags, *macros] if name == call.glue else flags
            source = _HARNESS / name
            whole = (_HARNESS / "harness.h").read_bytes() + source.read_bytes()
            return objects.compile_to(scratch / f"{name}.o", source, toolchain, own, whole)

        with ThreadPoolExecutor() as threads:
            return cls(code, toolchain, list(threads.map(compiled, names)), scratch)

    def for_host(self) -> dict[str, bytes]:
        beside = []
        if self.code.libraries:  # its own folder may hold others that it needs
            folders = ("$ORIGIN", str(self.code.path.absolute().parent))
            words = ("--disable-new-dtags", *(x for each in folders for x in ("-rpath", each)))
            beside = [x for word in words for x in ("-Xlinker", word)]
            beside += [f"-L{self.scratch}", *(f"-l:{name}" for name in self.code.libraries)]
        return {PROGRAM: self._link("-pthread", *beside).read_bytes(), **self.code.libraries}

    def for_chip(self, machine: Machine, stack_bytes: int) -> tuple[dict[str, bytes], Chip]:
        """The heap gets the RAM that the stack and the variables leave."""
        flash, ram, clocks = machine.flash, machine.ram, machine.clocks
        values = {
            "flash_start": flash.start,
            "flash_power": _power(flash.bytes),
            "stack_start": ram.start,
            "stack_bytes": stack_bytes,
            "heap_end": ram.start + ram.bytes,
            "ram_power": _power(ram.bytes),
            "fine_clock": clocks.fine,
            "coarse_clock": clocks.coarse,
            "coarse_divider": clocks.divider,
            "coarse_division": clocks.division,
        }
        script = self.scratch / "image.ld"
        defined = "".join(f"npuvet_{name} = {value:#x};\n" for name, value in values.items())
        script.write_text(defined + (_HARNESS / "cortex_m.ld").read_text())
        own = (*self.toolchain.flags, *self.toolchain.link_flags)
        stubs = ["--specs=nosys.specs"] * (not any("nosys.specs" in flag for flag in own))
        image = self._link("-nostartfiles", *stubs, "-T", str(script))
        machine.require_runs(self.toolchain.tool("readelf", "read the image", "-A", image))
        symbols = self.toolchain.symbols(image)
        at = {symbol.name: symbol.address for symbol in symbols}
        return {PROGRAM: image.read_bytes()}, Chip(
            machine=machine.name,
            ticks_per_instruction=clocks.hertz * 2**ICOUNT_SHIFT / 1e9,
            ticks_per_coarse_tick=clocks.ticks_per_coarse_tick,
            flash_bytes=at["npuvet_flash_end"] - flash.start,
            static_bytes=at["npuvet_heap_start"] - at["npuvet_stack_end"],
            stack_limit=stack_bytes,
            functions=[
                (x.address & ~1, x.size, x.name) for x in symbols if x.kind in "TtW" and x.size
            ],
        )

    def _link(self, *words: str) -> Path:
        """Never cached, since flags can name libraries whose content npuvet does not see."""
        made, toolchain = self.scratch / PROGRAM, self.toolchain
        own = [unit.built for unit in self.code.units if unit.source]
        flags = [*words, *toolchain.flags, *toolchain.link_flags]
        try:
            toolchain.call(
                f"link {self.code.path}", *self.harness, *own, *flags, _LINKING, "-lm", "-o", made
            )
        except ToolError as error:
            said = error.said.replace(f"{self.scratch}/", "")
            raise link_error(ToolError(error.task, said)) from None
        return made


def _power(size: int) -> int:
    """Of the least region of the memory protection unit that holds it."""
    return max((size - 1).bit_length(), 10)

"""The chips that graphs are compiled for, by VeriSilicon's id."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Chip:
    product: str
    core: str
    """With the id, its name in the simulator."""


CHIPS = {
    0x15: Chip("STM32MP25", "GCNANOULTRA31_VIP2"),
    0x88: Chip("Amlogic A311D", "VIPNANOQI"),
    0x99: Chip("Khadas VIM3L", "VIPPICO_V3"),
    0x9F: Chip("NXP i.MX 8M Plus", "VIP8000NANOSI_PLUS"),
    0xAD: Chip("Realtek AmebaPro2", "VIP8000NANONI"),
    0xB5: Chip("Rockchip RV1126", "VIP8000NANOSI"),
    0xEE: Chip("Allwinner V85x", "VIP9000PICO"),
    0x10000016: Chip("Allwinner T527", "VIP9000NANOSI_PLUS"),
    0x1000003B: Chip("Allwinner A733", "VIP9000NANODI_PLUS"),
}


def spelled(chip: int) -> str:
    return f"0x{chip:X}"


def described(chip: int) -> str:
    return f"{spelled(chip)} ({CHIPS[chip].product})" if chip in CHIPS else spelled(chip)

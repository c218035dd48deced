"""Whether the copy and decode loops of an aarch64 build use vectors, read from its disassembly."""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

# For each module and function, the instructions that it must have in their vector forms.
REQUIRED = {
    "host/gather": {
        "copy_words": ["tbl", "ld2", "dup"],  # Backwards, every second word, and one word repeated.
        "swap_bytes": ["rev16", "rev32", "rev64"],
        "fdx_transpose4": ["zip1"],
    },
    "host/subbyte": {"split_bytes": ["ushr"], "join_bytes": ["ld2", "ld4"]},
    "host/booleans": {"has_odd_booleans": ["orr"], "tidy_booleans": ["cmeq|cmtst|umin"]},
    "formats/decode/decoding": {
        "fdx_widen": ["fcvtl"],
        "fdx_narrow": ["fcvtn"],
        "fdx_load_tile": ["scvtf"],
        "fdx_minifloat": ["fmul"],
        "fdx_to_bfloat": ["add"],
        "fdx_codes_tile": ["ushr"],
        "fdx_look_up_tile": ["tbl"],
        "fdx_apply_scale": ["fsub", "fmul"],
        "fdx_unpack": ["ushl"],
        "fdx_input_run": ["scvtf", "fmul"],
        "fdx_output_run": ["scvtf", "fmul"],
        "fdx_blocks_tile": ["scvtf", "fmul"],
    },
}
# Blocks are whole vectors, so a store of one float means that some GGML type has a scalar loop.
FORBIDDEN = {"fdx_blocks_tile": r"st(r|ur|p)\ts\d"}
VECTOR = r"\t.*v\d+\.\d+[bhsd]"


def code_by_function(module: Path, triple: str) -> dict[str, str]:
    """A function's code includes that of the functions inlined in it."""
    listing = subprocess.check_output(
        [f"{triple}-objdump", "--disassemble", "--no-show-raw-insn", module], text=True
    )
    instructions = dict(re.findall(r"^ +([0-9a-f]+):\t(.*)", listing, re.MULTILINE))
    command = [f"{triple}-addr2line", "-afips", "-e", module]
    stacks = subprocess.check_output(command, input="\n".join(instructions), text=True)
    code: dict[str, list[str]] = defaultdict(list)
    for instruction, stack in zip(instructions.values(), stacks.split("\n0x"), strict=True):
        for function in re.findall(r"(\S+) at ", stack):
            code[function].append(instruction)
    return {function: "\n".join(lines) for function, lines in code.items()}


def check_vectors(source: Path, triple: str) -> None:
    faults = []
    for name, functions in REQUIRED.items():
        (module,) = source.glob(f"fdx/{name}.*-{triple}.so")
        found = code_by_function(module, triple)
        for function, mnemonics in functions.items():
            code = "\n".join(found[symbol] for symbol in found if symbol.endswith(function))
            for mnemonic in mnemonics:
                if not re.search(f"^({mnemonic}){VECTOR}", code, re.MULTILINE):
                    faults.append(f"{name}: {function} has no vector {mnemonic}")
            if function in FORBIDDEN and re.search(FORBIDDEN[function], code):
                faults.append(f"{name}: {function} has a scalar loop")
    if faults:
        sys.exit("\n".join(faults))
    print(f"All {sum(map(len, REQUIRED.values()))} loops are vectorised.", flush=True)

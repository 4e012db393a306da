"""Adds the gdb command `natvis HANDLE`, which works through vtheap.natvis as Visual Studio would.

A natvis file's expressions are C++, so gdb evaluates them. Its functions and variables become gdb's macros.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import gdb

RULES = ElementTree.parse(Path(__file__).parents[2] / "debugger/vtheap.natvis").getroot()[0]


class Break(Exception):
    pass


def tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def holds(element: Element) -> bool:
    return bool(gdb.parse_and_eval(element.get("Condition", "1")))


def define(intrinsic: Element) -> None:
    body = intrinsic.attrib["Expression"]
    for parameter in intrinsic:
        name = parameter.attrib["Name"]
        body = re.sub(rf"\b{name}\b", f"(({parameter.attrib['Type']})({name}))", body)
    parameters = ", ".join(parameter.attrib["Name"] for parameter in intrinsic)
    gdb.execute(f"macro define {intrinsic.attrib['Name']}({parameters}) ({body})")


def items(element: Element) -> Iterator[str]:
    """Runs the statements inside an element."""
    for statement in filter(holds, element):
        match tag(statement):
            case "Variable":
                name = statement.attrib["Name"]
                gdb.parse_and_eval(f"$the_{name} = {statement.attrib['InitialValue']}")
                gdb.execute(f"macro define {name} $the_{name}")
            case "Exec":
                gdb.parse_and_eval(statement.text or "")
            case "Item":
                yield f"{statement.attrib['Name']} = {gdb.parse_and_eval(statement.text or '')}"
            case "If" | "CustomListItems":
                yield from items(statement)
            case "Break":
                raise Break
            case "Loop":
                try:
                    while holds(statement):
                        yield from items(statement)
                except Break:
                    pass
            case unknown:
                raise NotImplementedError(unknown)


def text(match: re.Match[str]) -> str:
    return f'"{gdb.parse_and_eval(match[1]).string("utf-8", length=int(match[2] or -1))}"'


class Natvis(gdb.Command):
    def invoke(self, argument: str, from_tty: bool) -> None:
        gdb.set_convenience_variable("handle", gdb.parse_and_eval(argument))
        title = next(rule.text or "" for rule in RULES.iterfind("{*}DisplayString") if holds(rule))
        title = re.sub(r"{(.*),(?:\[(\d+)\])?s8}", text, title)
        children = ", ".join(item for expand in RULES.iterfind("{*}Expand") for item in items(expand))
        print(f"{title} = {{{children}}}" if children else title)


gdb.execute("macro define this $handle")
for rule in RULES.iterfind("{*}Intrinsic"):
    define(rule)
Natvis("natvis", gdb.COMMAND_DATA)

"""Prints the facts of the command line, from the Typer application that `npuvet` would run."""

import runpy
import sys

import typer

from tests.released import facts


def print_facts(application, **_):
    print("\n".join(facts.of_command("npuvet", typer.main.get_command(application))))


if __name__ == "__main__":
    typer.Typer.__call__, sys.argv = print_facts, ["npuvet"]
    runpy.run_module("npuvet", run_name="__main__")

"""The command line as data. `fixtures/cli-0.1.0.json` is this function's result for that release."""

import typer.main

from app.cli import cli


def describe_command(command, name):
    """Maps "COMMAND --flag" and "COMMAND argument INDEX" to the properties that a script depends on."""
    description, argument_count = {name: {}}, 0
    for parameter in command.params:
        properties = {
            "default": None if parameter.default is None else str(parameter.default),
            "is_required": parameter.required,
            "is_flag": getattr(parameter, "is_flag", False),
            "is_repeatable": parameter.multiple or parameter.nargs == -1,
        }
        if parameter.param_type_name == "argument":
            description[f"{name} argument {argument_count}"] = properties
            argument_count += 1
        else:
            description |= {
                f"{name} {flag}": properties for flag in parameter.opts + parameter.secondary_opts
            }
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        description |= describe_command(subcommand, f"{name} {subcommand_name}")
    return description


def describe_cli():
    return describe_command(typer.main.get_command(cli), "plenorig")

"""The two help pages of a command: `--help`, which fits on a screen, and `--help-all`."""

import argparse
import shutil
from collections.abc import Iterable
from typing import Any

HELP_COLUMN = 24
_OTHER_OPTIONS = argparse.Action(["options"], dest="options", nargs=0)
"""Stands in the usage line, as `[options]`, for all the options that may be left out."""


class HelpParser(argparse.ArgumentParser):
    """A parser whose `--help` shows the everyday options, and whose `--help-all` shows every option by topic.

    All options are everyday ones unless `show_in_short_help` has named some.
    """

    def __init__(self, **settings: Any) -> None:  # noqa: ANN401
        super().__init__(add_help=False, formatter_class=_formatter, **settings)
        self._everyday: list[str] = []
        self.about = self.add_argument_group("help")
        """The options that print something about the command and exit. Only `--help-all` lists them."""
        self.about.add_argument("-h", "--help", action="help", help="Show the everyday options")
        self.about.add_argument("--help-all", action=_ShowAllOptions, nargs=0, help="Show every option, by topic")

    def show_in_short_help(self, *options: str) -> None:
        """Add these options to those that `--help` shows, in this order."""
        self._everyday += options

    def format_help(self) -> str:
        """Return the page of `--help`."""
        arguments = [action for action in self._actions if not action.option_strings and not _lists_commands(action)]
        options = [action for action in self._actions if action.option_strings]
        options = [action for action in options if action not in self.about._group_actions]
        everyday = [self._option_string_actions[option] for option in self._everyday] or options

        page = self._start_page()
        _add_section(page, "arguments", arguments)
        _add_section(page, "options", everyday)
        _add_section(page, "commands", filter(_lists_commands, self._actions))
        if len(everyday) < len(options):
            page.add_text("These are the everyday options. --help-all shows every option, by topic.")
        page.add_text(self.epilog)
        return page.format_help()

    def format_full_help(self) -> str:
        """Return the page of `--help-all`."""
        page = self._start_page()
        for group in sorted(self._action_groups, key=lambda group: group is self.about):
            _add_section(page, group.title, group._group_actions, group.description)
        page.add_text(self.epilog)
        return page.format_help()

    def _start_page(self) -> argparse.HelpFormatter:
        """Return a page that has the description, under a usage line that spells out only what is required."""
        choices = [group for group in self._mutually_exclusive_groups if group.required]
        alternatives = [action for group in choices for action in group._group_actions]
        required = [
            action for action in self._actions if action.required or not action.option_strings or action in alternatives
        ]
        page = self._get_formatter()
        page.add_usage(self.usage, [*required, _OTHER_OPTIONS], choices)
        page.add_text(self.description)
        return page


class _ShowAllOptions(argparse.Action):
    def __call__(self, parser: Any, *_: object, **__: object) -> None:  # noqa: ANN401
        print(parser.format_full_help(), end="")
        parser.exit()


def _formatter(prog: str) -> argparse.HelpFormatter:
    return argparse.HelpFormatter(prog, max_help_position=HELP_COLUMN, width=shutil.get_terminal_size().columns - 1)


def _lists_commands(action: argparse.Action) -> bool:
    return isinstance(action, argparse._SubParsersAction)


def _add_section(
    page: argparse.HelpFormatter, title: str | None, actions: Iterable[argparse.Action], description: str | None = None
) -> None:
    """Add a titled list of options or commands to a page. An empty one is left out."""
    page.start_section(title)
    page.add_text(description)
    for action in actions:
        page.add_arguments(action._get_subactions() if isinstance(action, argparse._SubParsersAction) else [action])
    page.end_section()

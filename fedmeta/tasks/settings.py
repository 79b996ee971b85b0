"""The `[task]` table."""

from pydantic import Field

from fedmeta.plugin_names import Options, PluginName
from fedmeta.settings import Settings

NEXT_WORD = "next_word"


class TaskSettings(Settings):
    name: PluginName | None = None
    """What is learned: `next_word`, or [your own task](tasks.md), named by its entry point or as `module:Class`. The
    default is `next_word`, or the convex task that `data.source` names."""
    options: Options = Field(default_factory=dict)
    """The keyword arguments that your own task's class is called with."""

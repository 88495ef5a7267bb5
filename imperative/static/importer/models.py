"""An ordinary model from the files of one of Paddle's."""

from pathlib import Path

from imperative.core.schema import Shape
from imperative.serialization import files
from imperative.serialization.paddle_programs.description import Description
from imperative.serialization.paddle_programs.reading import describe, read_state
from imperative.serialization.programs import AsParameter, Graph, SavedModel
from imperative.static.importer.driver import build, expect_known_ops


def read(
    program: Path, weights: Path, as_parameter: AsParameter, with_training: bool
) -> SavedModel:
    """`weights` is one file, or a folder with a file for each variable."""
    description = describe(program)
    with files.blaming(program):
        expect_known_ops(description)
    state = {
        key: x if is_trainable is None else as_parameter(x, is_trainable)
        for key, (x, is_trainable) in read_state(description, program, weights).items()
    }
    by_name = {x.name: x for x in state.values()}
    has_modes = with_training and any(node.has_modes for node in description.block.all_nodes())

    def graphs_of(description: Description) -> dict[str, Graph]:
        with files.blaming(program):
            graphs = {"eval": build(description, by_name, training=False)}
            if with_training:
                graphs["train"] = build(description, by_name, True) if has_modes else graphs["eval"]
        return graphs

    def opened_for(shapes: list[Shape]) -> dict[str, Graph]:
        nonlocal description  # sizes that were opened stay so
        graphs = graphs_of(opened := description.opened_for(shapes))
        description = opened
        return graphs

    return SavedModel(graphs_of(description), state, opened_for)

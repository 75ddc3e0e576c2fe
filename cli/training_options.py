"""Options common to `train` and `backtest`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from .groups import OptionGroup
from .options import DeviceOption

if TYPE_CHECKING:
    from ..models.trainer import Recipe


def _build_training_config(
    predictor: Annotated[
        list[str] | None, Option(help="route, lstm or graph. Repeatable. By default, route and lstm.")
    ] = None,
    seed: Annotated[int, Option(help="The same seed gives the same model.")] = 0,
    effort: Annotated[float, Option(help="Scales the examples kept and the time spent.")] = 1.0,
    feed_eta: Annotated[bool, Option("--feed-eta", help="Let the route model read the feed's own prediction.")] = False,
    ablation: Annotated[
        list[str] | None, Option(metavar="PART", help="Leave this out of the graph nets. Repeatable.")
    ] = None,
    device: DeviceOption = None,
) -> "Recipe":
    from ..models.backends.devices import choose_device
    from ..models.trainer import Recipe

    predictors = tuple(dict.fromkeys(predictor or Recipe.predictors))
    return Recipe(predictors, seed, choose_device(device), effort, feed_eta, tuple(ablation or ()))


TrainingGroup = Annotated["Recipe", OptionGroup(_build_training_config)]

"""`fedprompt scene`"""

import shlex
import tempfile
from functools import partial
from pathlib import Path

from fedprompt.cli import options
from fedprompt.cli.options import flag, switch
from fedprompt.core.errors import require_extra

_DEFAULT_PEOPLE = 20
_MAX_PEOPLE = 10_000
_DRAWN_SHOTS = 6


def scene(
    data: Path | None = flag("DIR", "Labelled crops. Default: drawn figures (synthetic)."),
    out: Path = flag("DIR", "A new or empty folder.", Path("scene")),
    people: int | None = flag(
        "N", f"People in it. Default: up to {_DEFAULT_PEOPLE}.", min=1, max=_MAX_PEOPLE
    ),
    cameras: int | None = flag("N", "Cameras in it. Default: as many as the data has, or else 3."),
    seed: int = flag("N", "Decides people, routes and times.", 0),
    easy: bool = switch("--easy", "No views overlap, nobody stays, and boxes are nearly perfect."),
    holdout: float = options.HOLDOUT,
    split_seed: int = options.SPLIT_SEED,
    bundle: Path = options.BUNDLE,
) -> None:
    """Make synthetic videos of people who pass several cameras.

    They come with their true boxes and ids, and a device's config.

    Example: fedprompt scene --data crops --people 40
    """
    require_extra("video", "Making a scene")
    from fedprompt.data.crops import Split
    from fedprompt.data.layouts import read_dataset
    from fedprompt.data.synthetic import draw_site
    from fedprompt.diagnostics.scenes.folder import CONFIG, Scene, check_free, write_scene
    from fedprompt.diagnostics.scenes.plan import DEFAULT_CAMERAS, check_cameras, plan_scene

    check_free(out)
    if cameras is not None:
        check_cameras(cameras)
    with tempfile.TemporaryDirectory() as scratch:
        if data:
            dataset = read_dataset(data, Split(holdout=holdout, seed=split_seed))
            origin = f"pasted crops ({dataset.layout})"
        else:
            drawn = Path(scratch) / "scene"
            draw_site(
                drawn,
                people=people or _DEFAULT_PEOPLE,
                cameras=cameras or DEFAULT_CAMERAS,
                shots=_DRAWN_SHOTS,
                seed=seed,
            )
            dataset = read_dataset(drawn, Split(holdout=1))
            origin = "drawn figures (synthetic)"
        plan = partial(plan_scene, dataset, people=people, cameras=cameras, seed=seed)
        passes = plan() if easy else plan(arrival_gap_s=3, return_share=0.5, is_lifelike=True)
        if people is None:
            first = list(dict.fromkeys(own.person for own in passes))[:_DEFAULT_PEOPLE]
            passes = [own for own in passes if own.person in first]
        made = Scene(passes=passes, seed=seed, origin=origin, has_faulty_detections=not easy)
        write_scene(made, out, bundle)
    print(
        f"{out} holds a scene of {origin}. People: {len(made.ids)}, passes: {len(passes)}, "
        f"cameras: {len(made.cameras)}, seconds: {made.seconds:.0f}. Next:\n"
        f"  edge_runtime run --config {shlex.quote(str(out / CONFIG))}\n"
        f"  fedprompt score {shlex.quote(str(out))}"
    )

"""``gausskit classic``: the flags, files and result lines of three classic C programs."""

from gausskit.cli.classic import gaussian, heat, matinit
from gausskit.cli.options import examples, new_app

# So that a negative number is refused as a value, not as an unknown option.
_NUMBERS_FIRST = {"ignore_unknown_options": True}

app = new_app()
app.command("gaussian", epilog=gaussian.EXAMPLES)(gaussian.command)
app.command("heat", epilog=heat.EXAMPLES, context_settings=_NUMBERS_FIRST)(heat.command)
app.command("matinit", epilog=matinit.EXAMPLES, context_settings=_NUMBERS_FIRST)(matinit.command)


@app.callback(no_args_is_help=True, epilog=examples("gausskit classic gaussian -s 1024 -t"))
def classic() -> None:
    """Run a classic C program's textbook method, in float32, with your own launch sizes.

    OCL_PLATFORM and OCL_DEVICE choose the device by index, from 0.
    """

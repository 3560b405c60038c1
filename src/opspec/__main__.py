"""The `opspec` process."""

import gc


def main() -> int:
    # Nearly all that a command makes lives until it ends, so collecting would only slow it.
    gc.set_threshold(200_000)
    from opspec import cli

    status = cli.main()
    gc.freeze()
    return status


if __name__ == "__main__":
    raise SystemExit(main())

"""`headrace bench`: FourCastNet's throughput test, on any domain's files."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.base.checks import check_int
from headrace.cli.arguments import (
    DOMAINS,
    PREPARED,
    byte_count,
    command_parser,
    parse_with_data,
    print_result,
)
from headrace.cli.device_step import DeviceStep
from headrace.cli.throughput import measure
from headrace.loader.loader import Loader

_SAMPLES = 200
_SHUFFLES: dict[str, bool | str] = {"full": True, "block": "block", "none": False}


def main(argv: Sequence[str]) -> None:
    parser = command_parser("bench")
    parser.add_argument(
        "--samples",
        type=int,
        help=f"how many to load, over several epochs if need be (default: up to {_SAMPLES})",
    )
    parser.add_argument("--batch-size", type=int, default=8, help="default 8")
    parser.add_argument("--threads", type=int, help="default: one for each core")
    parser.add_argument("--processes", type=int, default=0, help="load in this many others")
    parser.add_argument("--memory", type=byte_count, help="for batches and caches, such as 4G")
    parser.add_argument("--shuffle", choices=_SHUFFLES, default="full", help="default full")
    parser.add_argument(
        "--device", help="also copy each batch to this PyTorch device and compute sum(x·y) there"
    )
    arguments, data = parse_with_data(parser, argv, domains=(*DOMAINS, PREPARED))
    source = data.open()
    samples = min(_SAMPLES, len(source)) if arguments.samples is None else arguments.samples
    step = None if arguments.device is None else DeviceStep(arguments.device, source.spec)
    loader = Loader(
        source,
        arguments.batch_size,
        shuffle=_SHUFFLES[arguments.shuffle],
        threads=arguments.threads,
        processes=arguments.processes,
        memory=arguments.memory,
        rank=0,
        world_size=1,
        **({} if step is None else step.loader_options()),
    )
    result = measure(loader, check_int("--samples", samples, 1), step, _SHUFFLES[arguments.shuffle])
    print_result(arguments.json, result.as_dict(), *str(result).split("\n"))

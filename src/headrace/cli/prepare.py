"""`headrace prepare DOMAIN PATH --out FOLDER`."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.cli.arguments import byte_count, command_parser, parse_with_data, print_result
from headrace.cli.clusters import add_cluster_flags, executor_at
from headrace.preparation.prepare import SHARD_BYTES, run


def main(argv: Sequence[str]) -> None:
    parser = command_parser("prepare")
    add = parser.add_argument
    add("--out", required=True, help="a folder for this data alone")
    add("--compress", action="store_true", help="deflate the shards: smaller, and slower to read")
    add("--shard-bytes", type=byte_count, default=SHARD_BYTES, help="default 256MiB")
    add("--threads", type=int, help="default: one for each core")
    add("--version", help="your name for this state of the data; another one writes it anew")
    add_cluster_flags(parser)
    arguments, data = parse_with_data(parser, argv)
    source, out = data.open(), arguments.out
    with executor_at(arguments.ray_address) as executor:
        done = run(
            source,
            out,
            executor=executor,
            part=arguments.part,
            compress=arguments.compress,
            shard_bytes=arguments.shard_bytes,
            threads=arguments.threads,
            progress=True,
            version=arguments.version,
        )
    lines = [f"Wrote {done.written:,} shard(s) to {out}; {done.kept:,} were there already."]
    if done.missing:
        lines.append(f"{done.missing:,} shard(s) of other parts are still missing.")
    else:
        lines.append(f"Open its {len(source):,} samples with hr.open_prepared({out!r}).")
    counts = {"written": done.written, "kept": done.kept, "missing": done.missing}
    print_result(arguments.json, {"out": out, "samples": len(source), **counts}, *lines)

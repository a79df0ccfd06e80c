"""The `headrace` command: one module for each subcommand. Private."""

COMMANDS = {
    "demo": "write a small data set, stream it and save a plot",
    "inspect": "say what is at a path and how to open it",
    "show": "save a plot of some samples",
    "stats": "compute means and standard deviations for normalising",
    "bench": "measure how fast your files load, and what limits that",
    "prepare": "store decoded samples as shards that load at memory speed",
    "prerender": "write driving scenes as MotionCNN's .npz files",
    "compile": "build the kernels in advance, as for a container image",
    "download": "fetch a public data set",
}

"""The subcommands of `gramgp`. They import their dependencies lazily, so that `--help` starts quickly."""

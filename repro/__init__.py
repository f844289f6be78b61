"""cudnn-rnn-repro. The interface is the command line, TOML and JSON: every module is private."""

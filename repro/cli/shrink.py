def shrink() -> None:
    pass

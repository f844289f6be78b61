"""The hook in a watched program. It only looks, and no fault of its own may stop the program."""

"""The hook in a watched program. No fault of its own may stop the program.

It only looks, unless triage asks for a change.
"""

"""The project policy: rules in Markdown, some of which deny tool calls.

A denial is a rule's `deny:` clause, such as `deny: run_sql where query = *drop*`. The rulebook is the parsed rules of
all files in `.ai/policy`.
"""

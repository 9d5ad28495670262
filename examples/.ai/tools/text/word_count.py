# /// script
# [tool.toolcrib]
# examples = [{ arguments = { text = "to be or not to be", top = 1 }, result = { words = 6, commonest = { to = 2 } } }]
# ///
"""Count the words in a text, and list the commonest."""

import re
from collections import Counter


def main(text: str, top: int = 5) -> dict:
    words = re.findall(r"\w+(?:'\w+)*", text.casefold())
    return {"words": len(words), "commonest": dict(Counter(words).most_common(top))}

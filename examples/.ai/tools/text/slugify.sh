#!/usr/bin/env bash
# Turn a title into a lower-case slug for a URL or a file name.

# /// script
# [tool.toolcrib]
# parameters = [{ name = "title", type = "string", required = true }]
# examples = [{ arguments = { title = "Hello, World!" }, result = "hello-world" }]
# ///
set -euo pipefail

slug=${ARG_TITLE//[^[:alnum:]]/-}
# macOS has bash 3.2, which cannot convert case, and GNU tr converts only ASCII.
if ((BASH_VERSINFO[0] >= 4)); then
    slug=${slug,,}
else
    slug=$(tr '[:upper:]' '[:lower:]' <<< "$slug")
fi
slug=$(sed -E 's/-+/-/g; s/^-|-$//g' <<< "$slug")
# Output is parsed as JSON, so without the quotes a slug such as 2024 would be a number.
echo "\"$slug\""

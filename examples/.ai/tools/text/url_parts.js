#!/usr/bin/env node
// Split a URL into its host, path and query parameters.

// /// script
// [tool.toolcrib]
// parameters = [{ name = "url", type = "string", required = true }]
// examples = [{ arguments = { url = "https://example.com/a?b=1" }, result = { host = "example.com", path = "/a", query = { b = "1" } } }]
// ///
const url = new URL(process.env.ARG_URL);
console.log(JSON.stringify({ host: url.host, path: url.pathname, query: Object.fromEntries(url.searchParams) }));

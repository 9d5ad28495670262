"""One module for each section of the dashboard. Each registers its handlers with its own `router`."""

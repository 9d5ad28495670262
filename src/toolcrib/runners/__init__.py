"""What runs each type of tool."""

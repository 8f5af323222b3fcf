"""Where rows come from, their blocks, and which blocks stay on a device."""

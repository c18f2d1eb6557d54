"""One process owns a device, and others feed it through shared memory. Linux only."""

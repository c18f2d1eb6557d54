"""What every other folder uses: errors, files, child processes, the compiler and the host."""

"""The job loop: takes jobs from the registry's queue, and runs the costly part of each in a child process."""

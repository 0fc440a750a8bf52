"""From a loop program to LLVM IR and object code, for a target."""

"""What the tests of isolation and swapping share, and the noisy-neighbour benchmark."""

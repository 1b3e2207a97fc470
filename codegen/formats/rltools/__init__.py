"""RLtools' containers, to and from one tree."""

"""Between the policy and the aircraft: the flight layer, and an adapter for each firmware."""

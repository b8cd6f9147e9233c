//! Loads, limits, calls and swaps provider components.

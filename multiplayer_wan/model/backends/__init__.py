"""Ways to run the one model faster or in less memory. None changes what it computes, beyond rounding."""

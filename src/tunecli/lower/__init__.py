"""From a loop state to loop statements, by one straight list of passes."""

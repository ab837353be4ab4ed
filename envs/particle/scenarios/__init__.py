"""One file for each scenario: set-up, observation and reward."""

"""From a file to a `Network`. Whatever can be refused without a call is refused here."""

"""Memory cores, by name."""

CORES = {
    "gru": "paceline.networks.memory.gru:GRU",
    "lstm": "paceline.networks.memory.lstm:LSTM",
    "gtrxl": "paceline.networks.memory.gtrxl:GTrXL",
    "agalite": "paceline.networks.memory.agalite:AGaLiTe",
}

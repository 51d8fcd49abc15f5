"""What runs beside a Connection: the poll loop, the stores and the download step."""

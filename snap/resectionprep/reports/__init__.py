"""Reports: pages, pictures and the PDF."""

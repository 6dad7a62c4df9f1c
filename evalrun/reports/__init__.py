"""A report is one list of sections, which every format draws. Nothing here measures or decides."""

project = "aiida-qtopo"
extensions = ["myst_parser", "sphinx_click"]
myst_enable_extensions = ["dollarmath", "colon_fence"]
myst_heading_anchors = 3
html_theme_options = {"page_width": "1100px"}
html_show_copyright = False

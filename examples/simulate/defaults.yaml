# The default settings, to compare with.
{}

"""Convolution by sliding a window through registers."""

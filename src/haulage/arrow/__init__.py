"""Operations on whole Arrow columns, which print, parse and hash them and evaluate SQL expressions over
them.
"""

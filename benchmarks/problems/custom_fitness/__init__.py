"""Problems with a cheap custom fitness, on which the number of its calls is measured."""

/* A network of one function, which is a relu. */
void entry(const float x[4], float y[4]) {
    for (int i = 0; i < 4; i++) y[i] = x[i] > 0 ? x[i] : 0;
}

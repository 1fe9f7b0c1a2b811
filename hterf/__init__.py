"""Causal forests: how much does a treatment help each individual?"""

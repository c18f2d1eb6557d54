import pytest
import torch
from tiny_rcnn import tiny_design, tiny_rcnn
from torchvision.ops import box_iou, roi_align

from dcformer.models.architecture import BadArchitecture
from dcformer.models.rcnn.cost import count
from dcformer.models.rcnn.presets import COCO_CLASSES, RCNNS
from dcformer.models.rcnn.proposals import Proposer
from dcformer.models.rcnn.roi_align import PyramidRoiAlign


@pytest.mark.parametrize("preset", [RCNNS[0], RCNNS[-1]], ids=lambda preset: preset.name)
def test_a_preset_costs_what_it_states(preset):
    parameters, trunk, heads = count(preset.design, COCO_CLASSES)
    assert (round(parameters / 1e6, 1), round(trunk + heads, 1)) == (preset.cost.parameters, preset.cost.gflops)


@pytest.mark.parametrize("stride", [4, 8])
def test_one_crop_of_the_whole_pyramid_is_roi_align_on_each_boxs_own_level(stride):
    torch.manual_seed(0)
    pyramid = [torch.randn(2, 3, 240 >> level, 256 >> level) for level in range(4)]
    cells = torch.tensor([[0, 0, 9, 20], [229, 213, 256, 240], [0, 212, 28, 240], [156, 0, 256, 90], [0, 0, 256, 240]])
    boxes, images = cells.float() * stride, torch.tensor([0, 1, 1, 0, 1])
    crops = PyramidRoiAlign(pyramid, stride).crop(boxes, images, 14)
    for crop, box, image, level in zip(crops, boxes, images, (0, 0, 1, 2, 3), strict=True):
        alone = roi_align(pyramid[level][image][None], [box[None]], 14, 1 / (stride << level), 2, aligned=True)
        torch.testing.assert_close(crop, alone[0], atol=1e-3, rtol=0)


@pytest.mark.parametrize("tau", [1, 2, 4])
def test_maps_and_anchors_follow_tau(tau):
    model = tiny_rcnn(tau=tau)
    maps = model.trunk(torch.zeros(1, 16, 32, model.spec.shape[2]))  # 128×256 pixels
    assert [each.shape[2] for each in maps[:4]] == [64 // tau >> level for level in range(4)]
    anchors, inside = model.finder.proposer.anchors(0, maps[4], torch.tensor([[128.0, 128.0]]))
    centre, side = 2 * tau, 16 * tau
    assert (torch.tensor([-side / 2, -side / 2, side / 2, side / 2]) + centre).tolist() in anchors[:6].tolist()
    assert inside.float().mean() == 0.5


def test_a_vote_proposes_its_own_anchor_moved_by_its_offsets():
    votes = [torch.tensor([-200.0, 0, 0, 0, 0] * 6).repeat(1, 16 >> level, 32 >> level, 1) for level in range(5)]
    votes[1][0, 3, 5, 10:15] = torch.tensor([9, 0.25, 0, 0, 0])  # the 64-pixel square around (88, 56)
    boxes, present = Proposer(8)(votes, torch.tensor([[256.0, 128.0]]), 20)
    assert boxes[present].tolist() == [[72, 24, 136, 88]]


@pytest.mark.parametrize("options", [{}, {"cascade": True}, {"backbone": "nat-t"}], ids=["plain", "cascade", "nat"])
def test_each_image_of_any_shape_gets_its_own_objects(options):
    model = tiny_rcnn(**options)
    coefficients, size = 60 * torch.randn(3, 13, 27, 48), torch.tensor([[13, 27], [9, 20], [0, 0]])
    scores, boxes, masks = model(coefficients, size)
    alone = model(coefficients[1:2], size[1:2])
    torch.testing.assert_close([scores[1:2], boxes[1:2], masks[1:2]], list(alone), atol=1e-3, rtol=0)
    assert (scores[:2].amax(2) > 0).sum(1).min() > 10 and boxes.min() >= 0 and boxes.max() <= 1
    assert not (scores[2].any() or boxes[2].any() or masks[2].any())
    for of_class in scores[0].T:
        assert box_iou(boxes[0, of_class > 0], boxes[0, of_class > 0]).triu(1).le(0.5).all()


@pytest.mark.parametrize("size", [(1, 1), (4, 3), (640, 427), (3, 5), (10_000, 7), (7, 10_000)])
@pytest.mark.parametrize("sides", [(800, 1333), (1200, 1666), (333, 555)])
def test_every_image_has_a_bucket(size, sides):
    design = RCNNS[0].design.resized(*sides)
    rows, columns, _ = design.architecture.spec.fitted(*size).shape
    assert all(
        0 <= spare < sides[0] / 8 + 8 for spare in map(int.__sub__, design.bucket(rows, columns), (rows, columns))
    )


@pytest.mark.parametrize("options", [{"backbone": "vit-b"}, {"depths": (2, 2)}, {"size": 16}])
def test_what_cannot_carry_a_pyramid_is_refused(options):
    with pytest.raises(BadArchitecture, match=f"--{next(iter(options))}"):
        tiny_design(**options)
